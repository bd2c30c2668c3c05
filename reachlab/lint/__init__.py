"""Static checks of tool descriptions. They need no model and no download."""
