"""As in picamera2: the base class allocates nothing, and the default takes buffers from the DMA heap."""

DMA_HEAP_BYTES = 64 << 20  # a typical CMA size on a Zero 2 W


class Allocator:
    def allocate(self, configuration):
        pass


class DmaAllocator(Allocator):
    def allocate(self, configuration):
        if raw := configuration["raw"]:
            width, height = raw["size"]
            if configuration["buffer_count"] * width * height * 2 > DMA_HEAP_BYTES:
                raise OSError(12, "Cannot allocate memory")
