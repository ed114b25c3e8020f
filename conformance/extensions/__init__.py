"""The ops, conventions and cases that users add. Cheap to import, since every command looks for them."""
