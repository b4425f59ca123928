"""The checks behind `pjrt-bridge doctor`."""
