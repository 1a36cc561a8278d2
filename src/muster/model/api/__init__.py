"""The JSON that the API answers with and `-o json` prints. Fields are only ever added.

States and reasons are plain strings here, so that a client can read a newer server's.
"""
