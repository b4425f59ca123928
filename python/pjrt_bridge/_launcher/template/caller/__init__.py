"""The caller's side of templates: what a job may preload, and which template serves it."""
