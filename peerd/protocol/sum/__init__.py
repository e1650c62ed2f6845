"""One secure sum: each member's vector of ring words goes in, and only their sum comes out.

It knows nothing of models, tasks or heads, and its roster may be any part of a swarm. The masks are
those of Bonawitz and others (2017), "Practical secure aggregation for privacy-preserving machine
learning", with a retry in place of their recovery from drop-outs.
"""
