"""Files as users have them: sound, images and tables, and safe ways to write our own."""
