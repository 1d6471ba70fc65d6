"""The Vulkan memory model, its formats, and the making of tests and of their shaders."""
