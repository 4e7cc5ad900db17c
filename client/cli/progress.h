#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace clserve::cli {

// While it lives, a line on standard error says what is going on, if that is a terminal and the
// work has taken long enough to notice. Thread-safe.
class Progress {
 public:
  explicit Progress(std::string activity);
  // Erases the line.
  ~Progress();

  static bool Visible();

  // Shows a bar with `amount` beside it, until `fraction` is 1.
  void Update(double fraction, std::string amount);

 private:
  void DrawUntilDone();

  const std::string activity_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  std::condition_variable wake_;
  double fraction_ = 1;
  std::string amount_;
  bool done_ = false;
  std::thread painter_;
};

}  // namespace clserve::cli
