"""Every method on the same splits: is federation worth it here, and which kind?"""
