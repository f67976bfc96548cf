import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.service.Service;
import org.apache.hadoop.yarn.conf.HAUtil;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.applicationhistoryservice.ApplicationHistoryServer;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;

/** Starts the named daemons in order, in one JVM: most of what a daemon costs here is loading its classes. */
public final class Daemons {
  public static void main(String[] names) throws Exception {
    DefaultMetricsSystem.setMiniClusterMode(true);
    try {
      for (String name : names) {
        start(name);
      }
    } catch (Throwable error) {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
    Thread.currentThread().join();
  }

  private static void start(String name) throws Exception {
    if (name.equals("hdfs")) {
      Configuration configuration = new HdfsConfiguration();
      if (!new File("data/dfs/name").exists()) {
        NameNode.format(configuration);
      }
      new NameNode(configuration);
      DataNode.createDataNode(null, new HdfsConfiguration());
      return;
    }
    Configuration own = new Configuration(false);
    own.addResource(new Path(new File("conf", name + ".xml").getAbsolutePath()));
    Configuration configuration = new YarnConfiguration();
    // Set one by one, or a manager's second reading of yarn-site.xml would undo them.
    own.forEach(entry -> configuration.set(entry.getKey(), entry.getValue()));
    Service daemon = name.startsWith("rm") ? new ResourceManager()
        : name.startsWith("nm") ? new NodeManager() : new ApplicationHistoryServer();
    daemon.init(configuration);
    daemon.start();
    // One of a pair always starts as the standby.
    if (name.equals("rm1") && HAUtil.isHAEnabled(configuration)) {
      ((ResourceManager) daemon).getRMContext().getRMAdminService()
          .transitionToActive(new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER));
    }
  }
}
