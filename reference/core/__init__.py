"""What every op is written with: its arguments, steps and rules, what it expects, and the table of ops."""
