"""What people read of an audit: its HTML pages and its lines in the terminal."""
