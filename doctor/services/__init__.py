"""What the commands do, apart from arguments and printing. Each returns a `Report`."""
