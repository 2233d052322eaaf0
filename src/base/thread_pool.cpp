#include "base/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace marquet::core {
namespace {

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A number that only grows, and that threads can wait for.
class alignas(64) Progress {
 public:
  int64_t value() const { return value_.load(); }

  void add(int64_t amount) {
    value_.fetch_add(amount);
    if (sleepers_.load() == 0) return;
    const std::scoped_lock lock(mutex_);
    changed_.notify_all();
  }

  // Spins at first, since waking costs more than most waits last. It soon offers its core to any thread that lacks one.
  void wait_for(int64_t target) {
    using namespace std::chrono_literals;
    if (value() >= target) return;
    const auto start = std::chrono::steady_clock::now();
    for (auto waited = 0ns; waited < 300us; waited = std::chrono::steady_clock::now() - start) {
      for (int spin = 0; spin < 16; ++spin) {
        if (value() >= target) return;
        relax();
      }
      if (waited > 20us) std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, [&] { return value() >= target; });
    --sleepers_;
  }

 private:
  std::atomic<int64_t> value_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// One call of run_phases. Tasks are numbered through all the phases, so no counter is ever reset.
class Region {
 public:
  Region(std::span<const int64_t> task_counts, int seats, const PhaseTask& task)
      : task_counts_(task_counts.begin(), task_counts.end()), shares_(seats), task_(&task) {}

  int seats() const { return static_cast<int>(shares_.size()); }

  void work(int seat) {
    int64_t start = 0;
    for (size_t phase = 0; phase < task_counts_.size(); ++phase) {
      const int64_t end = start + task_counts_[phase];
      // A seat begins with the same share of every phase, so it tends to find its input in its own cache.
      int64_t done = 0;
      for (int i = 0; i < seats() && finished_.value() + done < end; ++i) {
        done += drain((seat + i) % seats(), phase, start);
        if (done > 0) finished_.add(std::exchange(done, 0));
      }
      // Only the caller waits for the end, so that helpers are free for a region that one of the last tasks starts.
      if (seat == 0 || phase + 1 < task_counts_.size()) finished_.wait_for(end);
      start = end;
    }
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;
  };

  int64_t drain(int share, size_t phase, int64_t start) {
    const int64_t first = start + start_of_share(task_counts_[phase], share, seats());
    const int64_t last = start + start_of_share(task_counts_[phase], share + 1, seats());
    std::atomic<int64_t>& next = shares_[share].next;
    int64_t done = 0;
    for (int64_t seen = next.load(); std::max(seen, first) < last;) {
      const int64_t task = std::max(seen, first);
      if (!next.compare_exchange_weak(seen, task + 1)) continue;
      (*task_)(phase, task - start);
      ++done;
      seen = task + 1;
    }
    return done;
  }

  std::vector<int64_t> task_counts_;
  std::vector<Share> shares_;
  const PhaseTask* task_;  // The caller's, so it lasts only while there are tasks to take.
  Progress finished_;
};

// Many helpers ask for a seat at once and hold the lock only briefly, so sleeping on it would cost far more than
// waiting.
class BriefLock {
 public:
  void lock() {
    while (!mutex_.try_lock()) std::this_thread::yield();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

class Pool {
 public:
  // Never destroyed, since its threads sleep in it until the process ends. A forked child has none of them.
  static Pool& instance() {
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  void run(const std::shared_ptr<Region>& region) {
    {
      const std::scoped_lock lock(mutex_);
      for (; helpers_ < region->seats() - 1; ++helpers_)
        std::thread([this, number = helpers_] { help(number); }).detach();
      for (int seat = 1; seat < region->seats(); ++seat) vacancies_.push_back({region, seat});
    }
    posted_.add(1);
    region->work(0);
    const std::scoped_lock lock(mutex_);
    std::erase_if(vacancies_, [&](const Vacancy& vacancy) { return vacancy.region == region; });
  }

 private:
  struct Vacancy {
    std::shared_ptr<Region> region;
    int seat = 0;
  };

  // A helper prefers the seat that it had last time, whose memory is in its cache.
  Vacancy take_vacancy(int helper) {
    const std::scoped_lock lock(mutex_);
    if (vacancies_.empty()) return {};
    auto found = std::ranges::find(vacancies_, helper + 1, &Vacancy::seat);
    if (found == vacancies_.end()) found = vacancies_.begin();
    Vacancy taken = std::move(*found);
    vacancies_.erase(found);
    return taken;
  }

  [[noreturn]] void help(int number) {
    pthread_setname_np(pthread_self(), "marquet");
    for (;;) {
      const int64_t seen = posted_.value();
      if (const Vacancy vacancy = take_vacancy(number); vacancy.region) {
        vacancy.region->work(vacancy.seat);
      } else {
        posted_.wait_for(seen + 1);
      }
    }
  }

  BriefLock mutex_;
  std::deque<Vacancy> vacancies_;
  int helpers_ = 0;
  Progress posted_;
};

}  // namespace

int seats_for(std::span<const int64_t> task_counts, int threads) {
  int64_t widest = 1;
  for (const int64_t count : task_counts) widest = std::max(widest, count);
  return static_cast<int>(std::min<int64_t>(threads, widest));
}

void run_phases(std::span<const int64_t> task_counts, int threads, const PhaseTask& task) {
  if (const int seats = seats_for(task_counts, threads); seats > 1) {
    return Pool::instance().run(std::make_shared<Region>(task_counts, seats, task));
  }
  for (size_t phase = 0; phase < task_counts.size(); ++phase) {
    for (int64_t number = 0; number < task_counts[phase]; ++number) task(phase, number);
  }
}

}  // namespace marquet::core
