"""Getting outputs from workers, having them judged, and keeping the results."""
