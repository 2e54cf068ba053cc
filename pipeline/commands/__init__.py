"""A file for each public function. Only these put stages in order."""
