// A string stream that spares each file the time to compile <sstream>.
#pragma once

#include <ostream>
#include <string>

namespace warpproof {

class Message {
 public:
  Message();
  ~Message();
  std::string text() const;
  std::ostream& stream;
};

}  // namespace warpproof
