"""From a table to the rows that the search sees."""
