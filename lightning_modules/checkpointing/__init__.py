"""The checkpoint schema, its migrations, and saving and loading models with it."""
