"""The Vulkan memory model: checks litmus tests, generates them, and runs them on a driver."""
