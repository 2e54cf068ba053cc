"""What lies between stages: the records that they take and return, and how to read the files behind those."""
