#include "base/disk_cache.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

namespace marquet::core {
namespace {

namespace fs = std::filesystem;

class DiskCacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file()) found.push_back(entry.path());
    }
    return found;
  }

  static pid_t in_child(const std::function<bool()>& work) {
    const pid_t child = fork();
    if (child == 0) _exit(work() ? 0 : 1);
    return child;
  }
  static int status_of(pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    return status;
  }
  // Writing more than this kills the process, or fails as on a full disk if the signal is ignored.
  static void limit_file_size(rlim_t bytes) {
    const rlimit size{bytes, bytes}, no_core{0, 0};
    setrlimit(RLIMIT_FSIZE, &size);
    setrlimit(RLIMIT_CORE, &no_core);
  }

  static constexpr uint64_t capacity = 1 << 22;
  const fs::path folder = fs::temp_directory_path() / ("marquet-cache-test-" + std::to_string(getpid()));
  const DiskCache cache{folder, capacity};
  const std::string large = std::string(30000, 'x');
};

TEST_F(DiskCacheTest, FindsOnlyTheSameKey) {
  cache.store("driver 1, source", "binary");
  EXPECT_EQ(cache.find("driver 1, source"), "binary");
  EXPECT_EQ(cache.find("driver 2, source"), std::nullopt);
}

TEST_F(DiskCacheTest, ADamagedOrMisplacedEntryIsAMiss) {
  cache.store("first", large);
  const fs::path first = files().at(0);
  std::fstream(first).seekp(100).put('y');
  EXPECT_EQ(cache.find("first"), std::nullopt);
  fs::remove(first);
  cache.store("second", large);
  fs::rename(files().at(0), first);
  EXPECT_EQ(cache.find("first"), std::nullopt);
  cache.store("first", large);
  EXPECT_EQ(cache.find("first"), large);
  fs::resize_file(first, 10);
  EXPECT_EQ(cache.find("first"), std::nullopt);
}

TEST_F(DiskCacheTest, AWriterThatIsKilledOrFillsTheDiskLeavesTheOldEntry) {
  cache.store("key", "old");
  for (const bool is_killed : {false, true}) {
    const int status = status_of(in_child([&] {
      std::signal(SIGXFSZ, is_killed ? SIG_DFL : SIG_IGN);
      limit_file_size(1000);
      cache.store("key", large);
      return true;
    }));
    EXPECT_EQ(WIFSIGNALED(status), is_killed);
    EXPECT_EQ(cache.find("key"), "old");
    EXPECT_TRUE(is_killed || files().size() == 1);
  }
}

TEST_F(DiskCacheTest, AFolderThatCannotBeMadeOnlyMisses) {
  std::ofstream(folder).put('x');
  cache.store("key", "value");
  EXPECT_EQ(cache.find("key"), std::nullopt);
}

TEST_F(DiskCacheTest, EightProcessesSeeOnlyWholeEntries) {
  std::vector<pid_t> children;
  for (char letter = 'a'; letter < 'a' + 8; ++letter) {
    children.push_back(in_child([&] {
      for (int round = 0; round < 50; ++round) {
        cache.store("key", std::string(5000, letter));
        const std::string found = cache.find("key").value_or("?");
        if (found != std::string(5000, found[0])) return false;
      }
      return true;
    }));
  }
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
}

TEST_F(DiskCacheTest, IsPrivateAndTrustsNothingThatOthersCanWrite) {
  cache.store("key", "value");
  const fs::path entry = files().at(0);
  for (const fs::path& path : {entry, entry.parent_path(), entry.parent_path().parent_path()}) {
    EXPECT_EQ(fs::status(path).permissions() & (fs::perms::group_all | fs::perms::others_all), fs::perms::none);
    fs::permissions(path, fs::perms::others_write, fs::perm_options::add);
    EXPECT_EQ(cache.find("key"), std::nullopt);
    fs::permissions(path, fs::perms::others_write, fs::perm_options::remove);
    EXPECT_EQ(cache.find("key"), "value");
  }
}

TEST_F(DiskCacheTest, StaysWithinItsCapacity) {
  for (int number = 0; number < 400; ++number) cache.store(std::to_string(number), large);
  uint64_t bytes = 0;
  for (const fs::path& path : files()) bytes += fs::file_size(path);
  EXPECT_LE(bytes, capacity);
  EXPECT_GT(bytes, capacity / 2);
}

}  // namespace
}  // namespace marquet::core
