"""A module for each format of rows, with its reader and its writer."""
