"""Text, HTML, plots and progress bars."""
