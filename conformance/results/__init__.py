"""What runs found and what is accepted: the records, their files, and the gate."""
