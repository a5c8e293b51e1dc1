"""`tocsin reset partitions`: moves the state after inputs have gained partitions."""
