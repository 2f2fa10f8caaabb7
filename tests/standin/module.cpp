// Loads a module: places its variables, then compiles each kernel.
#include <cstring>

#include "syntax.h"

namespace standin {
namespace {

Word parse_initial_value(Cursor& cursor, const Globals& globals) {
  if (cursor.at_number()) {
    const Word value = cursor.number();
    if (!cursor.accept("(")) return value;
    // `0xFF00(address)` picks one byte of an address.
    const Word address = parse_initial_value(cursor, globals);
    cursor.expect(")");
    return (address & value) >> __builtin_ctzll(value);
  }
  const bool generic = cursor.accept("generic");
  if (generic) cursor.expect("(");
  const auto found = globals.addresses.find(cursor.next());
  if (found == globals.addresses.end()) cursor.fail("unknown name in an initializer");
  if (generic) cursor.expect(")");
  return found->second + (cursor.accept("+") ? cursor.number() : 0);
}

void define_variable(Cursor& cursor, Kind kind, Module& module, Globals& globals) {
  const Declaration declared = parse_declaration(cursor);
  Allocation& variable = allocate(*module.context, kind, declared.size);
  module.variables.push_back(&variable);
  globals.addresses[declared.name] = variable.address;
  std::memset(variable.bytes(), 0, declared.size);
  if (cursor.accept("=")) {
    const bool list = cursor.accept("{");
    Word offset = 0;
    do {
      if (offset >= declared.size) cursor.fail("too many initial values");
      const Word value = parse_initial_value(cursor, globals);
      std::memcpy(variable.bytes() + offset, &value, declared.element_size);
      offset += declared.element_size;
    } while (cursor.accept(","));
    if (list) cursor.expect("}");
  }
  cursor.expect(";");
}

std::vector<Declaration> parse_parameters(Cursor& cursor) {
  std::vector<Declaration> parameters;
  if (!cursor.accept("(")) return parameters;
  while (!cursor.accept(")")) {
    cursor.expect(".param");
    parameters.push_back(parse_declaration(cursor));
    cursor.accept(",");
  }
  return parameters;
}

void define_function(Cursor& cursor, bool is_kernel, Module& module, Globals& globals) {
  FunctionSource source;
  source.results = parse_parameters(cursor);
  const std::string_view name = cursor.next();
  source.parameters = parse_parameters(cursor);
  Word max_threads = 1024;
  while (cursor.peek() != "{") {
    const std::string_view directive = cursor.next();
    if (directive == ";") return;
    if (directive == ".maxntid" || directive == ".reqntid") {
      for (max_threads = cursor.number(); cursor.accept(",");) max_threads *= cursor.number();
    }
  }
  source.body = cursor;
  cursor.skip_braces();
  globals.functions[name] = source;
  if (!is_kernel) return;
  Kernel& kernel = module.kernels[std::string(name)];
  kernel.name = name;
  kernel.context = module.context;
  kernel.max_threads = max_threads;
}

}  // namespace

std::shared_ptr<Module> load_module(Context& context, std::string_view ptx) {
  auto module = std::make_shared<Module>();
  module->context = &context;
  Globals globals;
  const std::vector<Token> tokens = tokenize(ptx);
  for (Cursor cursor{tokens.data()}; !cursor.peek().empty();) {
    const std::string_view word = cursor.peek();
    if (word == ".version" || word == ".target" || word == ".address_size" || word == ".file") {
      cursor.skip_line();
      continue;
    }
    cursor.next();
    if (word == ".section") {
      cursor.next();
      cursor.skip_braces();
    } else if (word == ".global" || word == ".const") {
      define_variable(cursor, word == ".const" ? Kind::Constant : Kind::Variable, *module, globals);
    } else if (word == ".shared") {
      const Declaration declared = parse_declaration(cursor);
      globals.shared[declared.name] = declared;
      cursor.expect(";");
    } else if (word == ".entry" || word == ".func") {
      define_function(cursor, word == ".entry", *module, globals);
    } else if (word == ".pragma") {
      cursor.skip_past(";");
    } else if (word != ".visible" && word != ".extern" && word != ".weak") {
      cursor.fail("unknown directive " + std::string(word));
    }
  }
  for (auto& [name, kernel] : module->kernels) {
    try {
      compile_kernel(kernel, globals.functions.at(name), globals);
    } catch (Failure& failure) {
      failure.cause = "kernel " + name + ", " + failure.cause;
      throw;
    }
  }
  return module;
}

}  // namespace standin
