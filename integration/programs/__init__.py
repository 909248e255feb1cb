"""Random programs of several files, and the routes by which they are linked and then interpreted."""
