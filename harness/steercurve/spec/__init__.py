"""The sweep file, and the library folders that it can name."""
