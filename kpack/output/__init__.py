"""From drafts of wheels, through a hidden folder, to their final names."""
