"""Files and Hub sets, read into typed items."""
