"""The steps of arithmetic on which implementations differ, each with its standard form and conventions."""
