"""An op's arguments, in the forms that adapters need."""
