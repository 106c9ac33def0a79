"""ID3: a decision tree built by information gain, and its IF-THEN rules."""
