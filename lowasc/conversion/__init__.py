"""Models to plain float32 TFLite graphs, with no framework. Only operators that our compiler takes are written."""
