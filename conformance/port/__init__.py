"""`qconform port`: what moves between two targets."""
