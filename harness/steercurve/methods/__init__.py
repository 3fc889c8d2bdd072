"""Ways to steer. Each turns a layer and an alpha into edits of the model's activations."""
