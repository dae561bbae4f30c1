"""What repack knows about projects and libraries, as data."""
