"""What the frameworks' `live` modules share."""
