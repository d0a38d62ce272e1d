"""Array stores, tables, images and video files."""
