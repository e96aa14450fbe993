"""Paddle's NodeTreesProto file, which is also the .pb that profkit writes."""
