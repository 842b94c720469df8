"""A package per trainer format. None knows a source."""
