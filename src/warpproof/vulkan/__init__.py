"""The Vulkan memory model, and SPIR-V on real drivers."""
