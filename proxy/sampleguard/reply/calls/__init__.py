"""Tool calls: finding those that a server left in the text, and making each one whole."""
