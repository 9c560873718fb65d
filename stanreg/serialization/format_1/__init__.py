"""The frozen reader of format 1. It imports no model class, and returns a format-2 document."""
