"""The HTML report, and the HTML that notebooks show."""
