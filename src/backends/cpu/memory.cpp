#include "backends/cpu/memory.hpp"

#include <algorithm>

#include "base/pages.hpp"
#include "plan/device.hpp"

namespace marquet::core::cpu {
namespace {

constexpr int64_t huge_page = 2 << 20;

}  // namespace

const std::byte* WeightStore::add(int64_t bytes, const std::function<void(std::byte*)>& fill,
                                  const CompileOptions& options) {
  if (used_ + bytes > room_) {
    // Pages that are never touched cost nothing, so only a model's first block is small.
    room_ = round_up(std::max(bytes, block_ ? 32 * huge_page : huge_page / 8), 64);
    block_ = allocate_pages(room_);
    used_ = 0;
  }
  std::byte* const start = block_.get() + used_;
  fill(start);
  total_ += bytes;
  kept_.push_back(options.share({start, static_cast<size_t>(bytes)}, [&] {
    used_ += round_up(bytes, 64);
    return std::shared_ptr<void>(block_, start);
  }));
  return static_cast<const std::byte*>(kept_.back().get());
}

Scratch Scratch::of_this_thread() {
  Scratch scratch;
  scratch.move_to_next_block(0);
  return scratch;
}

void Scratch::move_to_next_block(int64_t bytes) {
  struct Block {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = -1;
  };
  thread_local std::vector<Block> blocks;
  if (blocks_used_ == blocks.size()) blocks.emplace_back();
  Block& block = blocks[blocks_used_++];
  if (block.bytes < bytes) {
    const int64_t size = round_up(bytes + 1, 2 * huge_page);
    block = {allocate_pages(size), size};
  }
  next_ = block.memory.get();
  end_ = next_ + block.bytes;
}

}  // namespace marquet::core::cpu
