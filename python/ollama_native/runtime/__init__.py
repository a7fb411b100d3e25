"""Which models are loaded, where and for how long. A worker imports this package, so it loads nothing by itself."""
