"""Publishing: uploads, yanks and the nightly job."""
