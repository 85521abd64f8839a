"""Numbers that are folded into an example's key, so that no two uses of it draw alike.

Stored runs resume with these very draws. Dropout's salts count up from 0.
"""

WARP, MIXUP, MASK, NOISE, RESPONSE, TRANSPOSE, LISTED = range(1_000_003, 1_000_010)
TILT = LISTED + 2**30  # Past the salts of all listed transforms.
