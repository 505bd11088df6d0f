"""Clinical notes to concepts, each marked present, negated or family history."""
