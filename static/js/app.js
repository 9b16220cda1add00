import "./time.js";
import "./connection.js";
import "./dialogs.js";
import "./list.js";
import "./search.js";
import "./keys.js";
