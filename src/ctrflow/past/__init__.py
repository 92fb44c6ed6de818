"""What each user and item did before a row: rates and histories, as of the row's own time.

One piece of code answers "what was known of these keys at the start of this period?". Training asks it for each
row's period, and a bundle holds its answer for every key in the period after the last.
"""
