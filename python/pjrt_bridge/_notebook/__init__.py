"""The `%%ranks` magic."""
