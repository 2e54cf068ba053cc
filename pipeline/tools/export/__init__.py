"""A file for each trainer that `hotset export` writes for.

Each has `write(source, draft, folder)`, which fills `draft` with the files that will lie in `folder`, and returns
notes for the user. Whatever a format cannot hold is refused, or told in a note.
"""
